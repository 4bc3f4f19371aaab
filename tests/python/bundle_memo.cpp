// Exits with 0 if the case that its argument names holds. The memo needs neither PyTorch nor a job.
#include <string_view>

#include "bundle_memo.h"

namespace
{

BundleMemo memo;
int bundles_made = 0;

sidetrace_name look_up(uint64_t number, bool has_real, uint32_t optimizer_step,
                       sidetrace_name name = 7)
{
    uint64_t hash = number * 0x9e3779b97f4a7c15;
    return memo.find({(hash ^ hash >> 32) | 1, has_real}, optimizer_step, [name] {
        bundles_made++;
        return name;
    });
}

bool is_kept(uint64_t number, bool has_real)
{
    look_up(number, has_real, 0);
    look_up(number, has_real, 0);
    return look_up(number, has_real, 0) != 0;
}

bool a_long_bundle_is_made_once()
{
    for (int call = 0; call < 100; call++)
        if (look_up(1, false, 0, 0) != 0)
            return false;
    return bundles_made == 1;
}

bool learning_rates_are_not_kept()
{
    constexpr uint64_t beta = 1;
    for (uint32_t step = 1; step <= 10000; step++)
        for (int layer = 0; layer < 4; layer++) {
            look_up(beta, true, step);
            look_up(beta + step, true, step);
        }
    return bundles_made == 1 && look_up(beta, true, 0) != 0 && is_kept(20000, true);
}

bool changing_reals_leave_room_for_shapes()
{
    for (uint64_t real = 1; real <= 10000; real++)
        is_kept(real, true);
    return !is_kept(20000, true) && is_kept(20001, false);
}

} // namespace

int main(int count, char **words)
{
    std::string_view name = count > 1 ? words[1] : "";
    bool holds = name == "long_bundle"      ? a_long_bundle_is_made_once()
                 : name == "learning_rates" ? learning_rates_are_not_kept()
                                            : changing_reals_leave_room_for_shapes();
    return holds ? 0 : 1;
}
