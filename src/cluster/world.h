#pragma once

#include <mpi.h>

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace riata {

// Throws unless an MPI call returned success.
void check_mpi(int code, std::string_view call);

// Owns an MPI communicator.
class Communicator {
 public:
  static Communicator duplicate(MPI_Comm parent);
  // The ranks of `parent` that share this rank's memory.
  static Communicator node_of(MPI_Comm parent);
  // The ranks of `parent` that give the same `group`, ordered by `place`.
  static Communicator split(MPI_Comm parent, int group, int place);

  Communicator(Communicator&& other) noexcept;
  Communicator& operator=(Communicator&&) = delete;
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  [[nodiscard]] MPI_Comm get() const { return handle_; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

 private:
  explicit Communicator(MPI_Comm handle);

  MPI_Comm handle_;
  int rank_ = 0;
  int size_ = 0;
};

// All the ranks of a step, with small blocking collectives for control. A World serves one thread
// at a time, so background work has its own.
class World {
 public:
  // MPI spins while it waits. A background thread naps in `together`, where the long waits are.
  enum class Waits : uint8_t { kSpinning, kNapping };

  explicit World(Waits waits = Waits::kSpinning);
  // Collective. The ranks that give the same `group`, ordered by `place`.
  [[nodiscard]] World split(int group, int place) const;

  [[nodiscard]] int rank() const { return all_.rank(); }
  [[nodiscard]] int size() const { return all_.size(); }
  [[nodiscard]] bool is_root() const { return rank() == 0; }
  [[nodiscard]] int local_rank() const { return node_.rank(); }
  [[nodiscard]] int local_size() const { return node_.size(); }
  // Collective. The lowest rank on this rank's node.
  [[nodiscard]] int node_leader() const;
  [[nodiscard]] MPI_Comm communicator() const { return all_.get(); }
  [[nodiscard]] static std::string host_name();

  void barrier() const;
  // A barrier that naps, and returns false if it gives up. The World is of no use after that.
  [[nodiscard]] bool meet_within(double seconds) const;
  void sum(std::span<int64_t> values) const;
  [[nodiscard]] int64_t sum(int64_t value) const;
  [[nodiscard]] int64_t max(int64_t value) const;
  [[nodiscard]] int64_t min(int64_t value) const { return -max(-value); }
  [[nodiscard]] bool any(bool value) const { return max(value ? 1 : 0) != 0; }
  [[nodiscard]] std::string broadcast(std::string text, int from = 0) const;
  // Each rank's value, in rank order, on every rank.
  [[nodiscard]] std::vector<int64_t> all_gather(int64_t value) const;
  [[nodiscard]] std::vector<std::string> all_gather(const std::string& text) const;

  // Runs `work`, which must hold no collective, on every rank. If it throws anywhere, every rank
  // throws the error of the lowest rank that failed, so that all leave by the same path.
  void together(const std::function<void()>& work) const;
  // The same, with the work done by rank 0 alone.
  void on_root(const std::function<void()>& work) const;

 private:
  World(Communicator all, Waits waits);

  Communicator all_;
  Communicator node_;
  Waits waits_;
};

}  // namespace riata
