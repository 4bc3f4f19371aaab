// A flame graph that grows downwards. A click on a frame zooms in on it, and one above it back out.

const FLAME = { row: 20, leastShare: 0.002 };

// Each frame comes as its caller's position, its time, function, line, and whether it is the user's.
function frameTree(frames) {
  const nodes = frames.map(([, time, name, line, isUsers]) => ({ time, name, line, isUsers, callees: [] }));
  frames.forEach(([caller], at) => nodes[caller]?.callees.push(nodes[at]));
  return nodes[0];
}

const hasUsersCode = (node) => node.isUsers || node.callees.some(hasUsersCode);

// Of a library it keeps the frame that the user's code called, and what that calls of the user's.
function withoutLibraries(node) {
  const usersBelow = (each) => each.callees.flatMap((callee) => (callee.isUsers ? [callee] : usersBelow(callee)));
  const merged = new Map();
  for (const callee of node.isUsers ? node.callees : usersBelow(node)) {
    const { name, isUsers } = callee;
    const line = isUsers ? callee.line : callee.line.replace(/:\d+$/, "");
    const same = merged.get(`${name}\n${line}`) ?? { name, line, isUsers, time: 0, callees: [] };
    merged.set(`${name}\n${line}`, { ...same, time: same.time + callee.time, callees: same.callees.concat(callee.callees) });
  }
  return { ...node, callees: [...merged.values()].map((callee) => withoutLibraries(callee)) };
}

function flameGraph(root) {
  const graph = element("div", { className: "flame" });
  const title = ({ name, line }) => (line ? `${name} (${line})` : name);

  function place(path, left, width) {
    const node = path.at(-1);
    const box = element("button", { className: node.isUsers ? "users" : "", onclick: () => zoom(path) }, title(node));
    Object.assign(box.style, { left: `${100 * left}%`, width: `${100 * width}%`, top: `${(path.length - 1) * FLAME.row}px` });
    explainOnHover(box, () => `${title(node)}\n${duration(node.time)}, ${percent(node.time / root.time)} of this thread's time`);
    graph.append(box);
  }

  // Returns the depth that it reached.
  function placeCallees(path, left, whole) {
    let depth = path.length;
    for (const callee of [...path.at(-1).callees].sort((a, b) => b.time - a.time)) {
      if (callee.time / whole < FLAME.leastShare) break;
      place([...path, callee], left, callee.time / whole);
      depth = Math.max(depth, placeCallees([...path, callee], left, whole));
      left += callee.time / whole;
    }
    return depth;
  }

  function zoom(path) {
    graph.replaceChildren();
    document.getElementById("tip").hidden = true;
    path.forEach((_, at) => place(path.slice(0, at + 1), 0, 1));
    graph.style.height = `${placeCallees(path, 0, path.at(-1).time || 1) * FLAME.row}px`;
  }

  zoom([root]);
  return element("div", { className: "scroll" }, graph);
}

function flameView({ frames }) {
  const root = frameTree(frames);
  if (!hasUsersCode(root)) return [flameGraph(root)];
  const views = [["Your code", () => withoutLibraries(root)], ["All frames", () => root]];
  return chooser(views, ([name]) => name, ([, tree]) => [flameGraph(tree())]);
}
