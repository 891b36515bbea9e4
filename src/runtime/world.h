#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <shale/runtime/error.h>

namespace shale {

// Thrown on every rank by World::together. All ranks know of it, so they can end in order and report it once.
class SharedFailure : public std::runtime_error {
 public:
  SharedFailure(const std::string& message, bool bad_input) : std::runtime_error(message), bad_input_(bad_input) {}
  bool bad_input() const { return bad_input_; }

 private:
  bool bad_input_;
};

// The ranks of this job, and messages between their hosts. Waiting here uses no processor time and has no time limit.
// Every rank must make the same collective calls in the same order.
class World {
 public:
  // Holds a communicator. It is defined in mpi/handle.h.
  struct Handle;

  // All ranks. Starts MPI, unless the program already has, and then also ends it.
  World();
  // The ranks of a communicator, in a program that has started MPI. Shale talks on a duplicate of it.
  explicit World(const Handle& given);
  ~World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  int rank() const { return rank_; }
  int size() const { return size_; }
  // Among the ranks on this host.
  int local_rank() const { return local_rank_; }
  int local_size() const { return local_size_; }

  // Collective: every rank's message, in rank order.
  std::vector<std::string> all_gather(const std::string& message) const;
  // Collective: the message of `root`.
  std::string broadcast(std::string message, int root = 0) const;
  void barrier() const;

  // Collective: runs `work`, which must make no collective call itself. If it throws on any rank, all ranks throw
  // SharedFailure with the message of the lowest such rank.
  void together(const std::function<void()>& work) const;

  // The same, with the work done by rank 0 alone.
  void on_first_rank(const std::function<void()>& work) const {
    together(rank_ == 0 ? work : [] {});
  }

  // Collective: unless all ranks give the same lines, throws SharedFailure with the first that differs.
  void require_same(const std::string& lines, std::string_view fault) const;

  // At most 1 GiB a message.
  void send(std::span<const std::byte> bytes, int to) const;
  void receive(std::span<std::byte> bytes, int from) const;

  // Runs `work`. If it fails in a way that the other ranks cannot learn of, prints why and ends them all at once. Call
  // this inside the life of devices and communicators: their destructors would wait for those ranks.
  void or_abort(const std::function<void()>& work) const;

  static std::string library_version();

  const Handle& handle() const { return *handle_; }

 private:
  void join(const Handle& given);

  std::unique_ptr<Handle> handle_;
  bool started_mpi_ = false;
  int rank_ = 0;
  int size_ = 1;
  int local_rank_ = 0;
  int local_size_ = 1;
};

}  // namespace shale
