// A table that sorts by any column and filters by its strings.
// A column has a title and a row's value; those with `show` are numbers.

function sortableTable(columns, rows, sortedBy, descending) {
  const body = element("tbody");
  const filter = element("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter" });
  const classOf = (column) => (column.show ? "" : column.isWide ? "text wide" : "text");

  function cell(column, row) {
    const value = column.value(row);
    const text = value === null ? "" : column.show ? column.show(value) : value;
    return element("td", { className: classOf(column), title: column.isWide ? text : "" }, text);
  }

  function refresh() {
    const wanted = filter.value.toLowerCase();
    const { value, show } = columns[sortedBy];
    const compare = (a, b) => (show ? value(a) - value(b) : value(a).localeCompare(value(b)));
    const shown = rows
      .filter((row) => columns.some((each) => !each.show && each.value(row).toLowerCase().includes(wanted)))
      .sort((a, b) => (descending ? compare(b, a) : compare(a, b)));
    body.replaceChildren(...shown.map((row) => element("tr", {}, ...columns.map((each) => cell(each, row)))));
    heads.forEach((head, at) => {
      head.ariaSort = at !== sortedBy ? "none" : descending ? "descending" : "ascending";
    });
  }

  const heads = columns.map((column, at) => {
    const onclick = () => {
      descending = at === sortedBy ? !descending : Boolean(column.show);
      sortedBy = at;
      refresh();
    };
    return element("th", { className: classOf(column) }, element("button", { onclick }, column.title));
  });
  filter.oninput = refresh;
  refresh();
  const table = element("table", {}, element("thead", {}, element("tr", {}, ...heads)), body);
  return [
    element("div", { className: "controls", hidden: rows.length < 10 }, filter),
    element("div", { className: "scroll" }, table),
  ];
}
