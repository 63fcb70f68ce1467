// A PEFT adapter's folder, given where a model is asked for.
#pragma once

#include <string>

#include "base/files.h"

namespace riata {

bool is_adapter_folder(const fs::path& folder);

// The base model that it names or, if that is not found from here, where riata-gather saw it.
std::string base_of_adapter(const fs::path& folder);

[[noreturn]] void refuse_missing_base(const std::string& base, const fs::path& adapter);

}  // namespace riata
