// Looking at a checkpoint without writing: --list, --verify, and the CRCs of PyTorch's files.
#pragma once

#include <functional>
#include <string>

#include "store/gather/contents.h"

namespace riata {

void print_files(const Files& files, int ranks);
void print_tensors(const Source& source);

// Collective: reads every piece, and checks every checksum.
void verify(const Source& source);

// A character for each of the catalog's CRC records: '1' if the output reads from it.
std::string records_in_use(const Source& source, const Contents& contents);

// Runs `work` while a second thread checks the chosen records in the files that this rank owns.
// A record may span many tensors, so the reader can't check it in passing.
void check_records_during(const Source& source, const std::string& chosen,
                          const std::function<void()>& work);

}  // namespace riata
