// Sends and receives between the processes of a Group.
//
// Each ordered pair of ranks has a ring of cells in shared memory. A send starts with an offer,
// which gives its tag, dtype and size. It carries the data too, if that fits in the cell and the
// receiver is not far behind. Otherwise the data follows once a receive has accepted the offer. So
// receives may be posted in any order, and what a rank holds back for later ones stays small.
#pragma once

#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "core/flat_call.hpp"
#include "runtime/shm/group.hpp"

namespace ttnn_ccl::shm {

/// One rank's end. A thread of its own moves the data, whatever the caller does meanwhile.
class Mailbox {
 public:
  static std::int64_t bytes(int ranks);

  explicit Mailbox(Group& group);
  /// Messages that have not ended fail.
  ~Mailbox();
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;

  void post(Message message);

 private:
  struct Cell;
  struct Ring;
  struct Doorbell;
  struct Offer;
  struct Transfer;

  void serve(const std::stop_token& stop);
  /// Each returns whether anything moved.
  bool take_cells(int peer);
  bool match_offers();
  bool send_cells();
  void check_on_peers();
  void end_transfers(const std::exception_ptr& error);

  Ring& ring(int from, int to) const;
  Cell& cell(int from, int to, std::uint64_t number) const;
  Doorbell& doorbell(int rank) const;
  void wake(int rank) const;

  Group& group_;
  int rank_;
  int size_;
  std::mutex mutex_;
  std::vector<Message> posted_;  // Only this is shared with the callers.
  std::list<Transfer> transfers_;
  std::list<Offer> offers_;  // Those that no receive has taken yet.
  std::uint64_t sends_ = 0;
  std::jthread thread_;
};

}  // namespace ttnn_ccl::shm
