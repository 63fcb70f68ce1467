#include "options/table.h"

namespace riata {

OptionGroup gather_options() {
  return {"Gathering",
          {
              {.name = "output",
               .kind = Kind::kPath,
               .steps = kGather,
               .help = "the folder to write; by default model/ in the run folder"},
          }};
}

}  // namespace riata
