#pragma once

#include "options/options.h"

namespace riata {

// Options whose values a test can read by name.
struct Readable : Options {
  using Options::flag;
  using Options::integer;
  using Options::list;
  using Options::Options;
  using Options::real;
  using Options::text;
};

}  // namespace riata
