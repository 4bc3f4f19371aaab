// Decides which inputs' bundles of strings are worth keeping, since none is ever removed.
#pragma once

#include "memo.h"

class BundleMemo
{
  public:
    struct Key {
        uint64_t hash;
        bool has_real; // among its scalars
    };

    // The bundle's name, or 0 if the caller has to write the strings out. `make` gives a name, or 0
    // for a bundle that cannot have one. `optimizer_step` numbers the optimizer's step that the
    // thread is in, and is 0 outside one.
    template <typename Make> sidetrace_name find(Key key, uint32_t optimizer_step, Make make)
    {
        sidetrace_name name = key.has_real ? with_reals.find(key.hash) : others.find(key.hash);
        if (name == 0)
            note(key, optimizer_step, make);
        return name == no_bundle ? 0 : name;
    }

  private:
    // Kept like a name, or each call would make the bundle in vain.
    static constexpr sidetrace_name no_bundle = UINT32_MAX;

    // Only what comes twice is kept. Layers of equal shape repeat a learning rate that no later
    // step has, so within one optimizer's step a real scalar counts once.
    template <typename Make>
    __attribute__((noinline)) void note(Key key, uint32_t optimizer_step, Make make)
    {
        uint32_t step = key.has_real ? optimizer_step : 0;
        uint64_t mark = key.hash >> 32 << 32 | step;
        uint64_t before =
            seen[key.hash / 2 % seen.size()].exchange(mark, std::memory_order_relaxed);
        if (before >> 32 != mark >> 32 || (step != 0 && before == mark))
            return;
        auto make_or_refuse = [make] {
            sidetrace_name name = make();
            return name != 0 ? name : no_bundle;
        };
        if (key.has_real)
            with_reals.add(key.hash, make_or_refuse);
        else
            others.add(key.hash, make_or_refuse);
    }

    // Apart, so that real scalars that keep changing can use up only their own room.
    Memo<13> with_reals;
    Memo<13> others;
    std::array<std::atomic<uint64_t>, 8192> seen{}; // a hint, which orders nothing
};
