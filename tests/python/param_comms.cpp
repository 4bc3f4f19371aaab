// Announces a collective as NCCL's process group does.
#include <torch/csrc/distributed/c10d/ParamCommsUtils.hpp>

extern "C" void announce(void (*launch)())
{
    std::vector<int64_t> splits{3, 5};
    RECORD_PARAM_COMMS(std::make_tuple(int64_t{7}, false),
                       std::make_tuple(std::string("2"), std::string("experts")), 1, "all_to_allv",
                       8, 16, at::kHalf, splits, splits, 0, 2, 2);
    if (launch)
        launch();
}
