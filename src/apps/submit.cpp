// riata-submit: checks a fine-tune on a login node, and submits it as a chain of jobs.

#include "submit/submit.h"

#include "apps/step.h"

int main(int argc, char** argv) {
  using namespace riata;
  try {
    const Words arguments(argv + 1, argv + argc);
    if (!print_help(arguments, kSubmit | kFinetune)) submit(Arguments(arguments));
    return 0;
  } catch (const std::exception& error) {
    log::write_error(error.what());
    return exit_code(error);
  }
}
