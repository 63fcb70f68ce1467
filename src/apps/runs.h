#pragma once

#include <functional>
#include <iostream>

#include "base/error.h"
#include "base/log.h"
#include "base/process.h"
#include "options/help.h"
#include "report/comparison.h"

namespace riata {

// The main function of a command that takes the names of runs, and perhaps one flag.
inline int run_on_runs(int argc, char** argv, std::string_view usage, std::string_view flag,
                       const std::function<void(const Words& names, bool has_flag)>& work) {
  try {
    Words names(argv + 1, argv + argc);
    const bool has_flag = !flag.empty() && std::erase(names, flag) > 0;
    for (const std::string& word : names) {
      if (const auto help = requested_help({word}, "", jobs().front())) {
        std::cout << (word == "--version" ? *help : usage);
        return 0;
      }
      if (word.starts_with('-') && word != "--run-dir")
        throw InputError("there is no option {}; --help lists all", word);
    }
    std::erase(names, "--run-dir");
    work(names, has_flag);
    return 0;
  } catch (const std::exception& error) {
    log::write_error(error.what());
    return exit_code(error);
  }
}

}  // namespace riata
