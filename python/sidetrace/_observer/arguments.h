// An event's arguments, and the JSON strings among them, with no allocation at the usual sizes.
#pragma once

#include <c10/macros/Macros.h>

#include <array>
#include <charconv>
#include <cstring>
#include <string_view>
#include <vector>

#include "sidetrace_private.h"

inline sidetrace_name make_key(std::string_view text) noexcept
{
    return sidetrace_intern_bytes(text.data(), text.size());
}

inline sidetrace_name intern_if_room(std::string_view text)
{
    return sidetrace_private_intern_if_room(text.data(), text.size());
}

inline bool starts_with(std::string_view text, std::string_view prefix)
{
    return text.substr(0, prefix.size()) == prefix;
}

// An array that is being written. Each item is followed by a comma, which `close` takes back.
class JsonArray
{
  public:
    JsonArray()
    {
        put("[");
    }
    JsonArray(const JsonArray &) = delete;
    JsonArray &operator=(const JsonArray &) = delete;

    C10_ALWAYS_INLINE void put(std::string_view text)
    {
        reserve(text.size());
        std::memcpy(end, text.data(), text.size());
        end += text.size();
    }

    void put_integer(int64_t value)
    {
        reserve(max_integer_length);
        end = write_integer(end, value);
    }

    // One item. It keeps its place in a local, since a store of a char may alias `end`.
    void put_integers(const int64_t *values, size_t count)
    {
        reserve(count * (max_integer_length + 1) + 3);
        char *at = end;
        *at++ = '[';
        for (size_t index = 0; index < count; index++) {
            at = write_integer(at, values[index]);
            *at++ = ',';
        }
        at -= count > 0;
        *at++ = ']';
        *at++ = ',';
        end = at;
    }

    C10_ALWAYS_INLINE void close()
    {
        end -= end[-1] == ',';
        put("],");
    }

    std::string_view finish()
    {
        close();
        return {begin, static_cast<size_t>(end - begin - 1)};
    }

  private:
    static constexpr size_t max_integer_length = 20;

    C10_ALWAYS_INLINE static char *write_integer(char *at, int64_t value)
    {
        if (value < 0 || value >= 100)
            return std::to_chars(at, at + max_integer_length, value).ptr;
        *at = static_cast<char>('0' + value / 10);
        at += value >= 10;
        *at = static_cast<char>('0' + value % 10);
        return at + 1;
    }

    C10_ALWAYS_INLINE void reserve(size_t size)
    {
        if (static_cast<size_t>(limit - end) < size)
            grow(size);
    }

    C10_NOINLINE void grow(size_t size)
    {
        auto used = static_cast<size_t>(end - begin);
        std::vector<char> larger(2 * (used + size));
        std::memcpy(larger.data(), begin, used);
        large.swap(larger);
        begin = large.data();
        end = begin + used;
        limit = begin + large.size();
    }

    char small[1024];
    std::vector<char> large;
    char *begin = small;
    char *end = small;
    char *limit = small + sizeof small;
};

// Texts are borrowed until the event is recorded.
struct Arguments {
    std::array<sidetrace_arg, 40> items;
    size_t count = 0;

    void add(sidetrace_name key, int64_t value, sidetrace_arg_type type = SIDETRACE_ARG_INT)
    {
        sidetrace_arg arg{key, type, {}, 0};
        arg.value.integer = value;
        add(arg);
    }

    void add(sidetrace_name key, std::string_view text, sidetrace_arg_type type)
    {
        sidetrace_arg arg{key, type, {}, text.size()};
        arg.value.text = text.data();
        add(arg);
    }

    void add(const sidetrace_arg &arg)
    {
        if (count < items.size())
            items[count++] = arg;
    }
};

// Numbers and interned strings. An operator has at most three of autograd's, its flops and its
// shapes.
struct PlainArguments {
    std::array<sidetrace_private_arg, SIDETRACE_PRIVATE_MAX_ARGS> items;
    size_t count = 0;

    void add(sidetrace_name key, int64_t value, uint32_t type = SIDETRACE_ARG_INT)
    {
        items[count++] = {static_cast<uint64_t>(value), key, type};
    }
};
