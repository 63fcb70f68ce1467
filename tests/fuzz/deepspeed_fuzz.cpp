// The input is the files of a DeepSpeed checkpoint of two ranks. Each stage leaves some empty.
#include "store/torch/deepspeed.h"
#include "stored_files.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace riata;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const auto files =
      make_files(input, {"mp_rank_00_model_states.pt", "zero_pp_rank_0_mp_rank_00_model_states.pt",
                         "zero_pp_rank_1_mp_rank_00_model_states.pt",
                         "zero_pp_rank_0_mp_rank_00_optim_states.pt",
                         "zero_pp_rank_1_mp_rank_00_optim_states.pt"});
  return list_and_read([&] { return list_deepspeed(files, "").catalog; });
}
