// Interned names by a key, for all threads, without a lock. Nothing is ever removed, so one that is
// full only sends new keys the slower way.
#pragma once

#include <array>
#include <atomic>

#include "sidetrace_private.h"

// A small index leads to entries in the order of their making, which keeps them on few pages.
template <unsigned Bits> class Memo
{
  public:
    // 0 if the key is not known.
    sidetrace_name find(uint64_t key) const
    {
        for (size_t probe = 0; probe < max_probes; probe++) {
            uint16_t number = index[place(key, probe)].load(std::memory_order_acquire); // see `add`
            if (number == 0)
                break;
            if (entries[number - 1].key == key)
                return entries[number - 1].name;
        }
        return 0;
    }

    // `make` gives the name, or 0. It is called only while there is room.
    template <typename Make> void add(uint64_t key, Make make)
    {
        sidetrace_name name = made.load(std::memory_order_relaxed) < entries.size() ? make() : 0;
        if (name == 0)
            return;
        size_t number = made.fetch_add(1, std::memory_order_relaxed) + 1;
        if (number > entries.size())
            return;
        entries[number - 1] = {key, name};
        for (size_t probe = 0; probe < max_probes; probe++) {
            uint16_t unused = 0; // the release pairs with the acquire in `find`
            if (index[place(key, probe)].compare_exchange_strong(
                    unused, static_cast<uint16_t>(number), std::memory_order_release))
                return;
        }
    }

  private:
    static constexpr size_t max_probes = 64;

    struct Entry {
        uint64_t key;
        sidetrace_name name;
    };

    static size_t place(uint64_t key, size_t probe)
    {
        return ((key * 0x9e3779b97f4a7c15 >> (64 - Bits)) + probe) % (size_t{1} << Bits);
    }

    std::array<std::atomic<uint16_t>, size_t{1} << Bits> index{};
    std::array<Entry, size_t{1} << (Bits - 1)> entries{};
    std::atomic<size_t> made{}; // only shares out the entries
};
