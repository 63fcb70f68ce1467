#include "model/batch.h"

namespace riata {

Batch Batch::to(at::Device device) const {
  return {sequences.to(device), upload(ids, device), upload(label_rows, device),
          upload(labels, device)};
}

// Each token predicts the next, so the last label and all that follows it needn't go in.
void BatchBuilder::add(const Example& example, uint64_t key) {
  int64_t length = 0;
  for (int64_t next = 1; next < std::ssize(example.tokens); ++next) {
    if (example.is_target[next] == 0) continue;
    label_rows_.push_back(std::ssize(ids_) + next - 1);
    labels_.push_back(example.tokens[next]);
    length = next;
  }
  if (length == 0) return;
  ids_.insert(ids_.end(), example.tokens.begin(), example.tokens.begin() + length);
  lengths_.push_back(length);
  keys_.push_back(key);
}

Batch BatchBuilder::finish(at::Device device) const {
  return {make_sequences(lengths_, keys_, device), host_tensor(ids_, device),
          host_tensor(label_rows_, device), host_tensor(labels_, device)};
}

}  // namespace riata
