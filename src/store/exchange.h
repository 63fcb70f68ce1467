// Carries bytes of files between ranks. It needs no thread: a rank answers the others whenever it
// reads or waits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "cluster/world.h"

namespace riata {

class FileExchange {
 public:
  struct Request {
    uint64_t file = 0;
    uint64_t folder = 0;
    uint64_t offset = 0;
    uint64_t size = 0;
  };
  using LocalRead = std::function<void(const Request& request, std::span<std::byte> out)>;

  // Collective.
  FileExchange(const World& world, LocalRead read);

  [[nodiscard]] const World& world() const { return *world_; }

  // Collective: see Files::serve.
  void serve(const std::function<void()>& work);

  // Returns false if `holder` failed to read it.
  bool fetch(int holder, Request request, std::span<std::byte> out);

  // Returns whether any request was waiting.
  bool answer_requests();
  void answer_until(const std::function<bool()>& done);

 private:
  MPI_Status wait(MPI_Request& pending);

  const World* world_;
  Communicator communicator_;
  LocalRead read_;
  std::vector<std::byte> reply_;
  bool serving_ = false;
};

}  // namespace riata
