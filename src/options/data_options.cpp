#include "options/table.h"

namespace riata {

OptionGroup data_options() {
  return {"Data",
          {
              {.name = "train_file",
               .kind = Kind::kPaths,
               .steps = kTokenizer | kPreprocess,
               .help = "the text to train on"},
              {.name = "dataset",
               .kind = Kind::kPath,
               .steps = kPreprocess | kTrain,
               .help = "the tokenised HDF5 file; by default data.h5 in the run folder"},
          }};
}

}  // namespace riata
