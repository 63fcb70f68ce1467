#include "train/loader.h"

#include <c10/core/DeviceGuard.h>

#include <numeric>

namespace riata {

Loader::Loader(const Dataset& dataset, Objective objective, Sampler sampler, const Layout& layout,
               const Mesh& mesh, int64_t attention_length, const World& world)
    : world_(&world),
      dataset_(&dataset),
      objective_(std::move(objective)),
      sampler_(std::move(sampler)),
      layout_(layout),
      share_(mesh.shape.batch_share(mesh.place)),
      shares_(mesh.shape.batch_shares()),
      counts_labels_(mesh[MeshAxis::kPipeline].rank() + 1 == layout.stages &&
                     mesh[MeshAxis::kContext].rank() == 0),
      attention_length_(attention_length) {}

Loader::Lengths Loader::own_lengths(Split split, std::span<const int64_t> examples) const {
  Lengths lengths(examples.size());
  for (size_t i = world_->rank(); i < examples.size(); i += world_->size())
    lengths[i] = dataset_->length(split, examples[i]);
  return lengths;
}

Loader::Lengths Loader::all_lengths(Lengths own) const {
  world_->sum(own);
  return own;
}

Share Loader::training_step(int64_t step) {
  const auto lengths_of = [this](int64_t number) {
    return own_lengths(Split::kTrain, sampler_.examples_of(number));
  };
  const auto read = [this, lengths_of](int64_t number, const Lengths& lengths) {
    return Ahead{
        load(Split::kTrain, sampler_.examples_of(number), lengths, number, Sides::kMatched),
        lengths_of(number + 1)};
  };
  Ahead now = step == next_step_ ? next_.get() : read(step, all_lengths(lengths_of(step)));
  next_step_ = step + 1;
  next_ = std::async(std::launch::async, read, next_step_, all_lengths(now.of_next_step));
  return std::move(now.share);
}

Share Loader::load(Split split, std::span<const int64_t> examples, const Lengths& lengths,
                   int64_t step, Sides sides) const {
  // Pinning memory on a new thread would otherwise open a context on the node's first GPU.
  const c10::DeviceGuard on_our_device(layout_.device);
  Share share{.counts = counts_labels_,
              .total_tokens = std::reduce(lengths.begin(), lengths.end())};
  // The estimate takes the held-out tokens to be shared evenly.
  const auto by_rank =
      split_batch(lengths, shares_, layout_.shared_tokens(),
                  split == Split::kTrain ? std::optional(attention_length_) : std::nullopt);
  const int64_t epoch = (step + sampler_.steps_per_epoch() - 1) / sampler_.steps_per_epoch();
  const auto read = reader_of(*dataset_, split, sides);
  for (const MicroBatch& items : by_rank[share_]) {
    share.micro_batches.push_back(make_batch(objective_, {sampler_.seed(), epoch, step}, examples,
                                             items, read, layout_.device, share.judging));
    if (share.counts)
      share.labels +=
          objective_.criterion ? std::ssize(items) : share.micro_batches.back().label_rows.numel();
  }
  return share;
}

}  // namespace riata
