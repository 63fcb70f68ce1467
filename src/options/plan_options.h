#pragma once

#include "options/table.h"

namespace riata {

OptionGroup plan_options();

}  // namespace riata
