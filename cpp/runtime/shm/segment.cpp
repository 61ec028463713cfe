#include "runtime/shm/segment.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "core/error.hpp"

namespace ttnn_ccl::shm {
namespace {

void require(bool succeeded, const char* doing, int descriptor) {
  if (succeeded) return;
  const std::string reason = std::system_category().message(errno);
  if (descriptor >= 0) close(descriptor);
  fail<Error>("cannot ", doing, " shared memory: ", reason);
}

struct flock lock_of(int rank) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = rank, .l_len = 1, .l_pid = 0};
}

}  // namespace

int Segment::create(std::int64_t bytes) {
  const int descriptor = memfd_create("ttnn_ccl", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  require(descriptor >= 0 && fchmod(descriptor, S_IRUSR | S_IWUSR) == 0 &&
              ftruncate(descriptor, bytes) == 0 &&
              fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0,
          "create", descriptor);
  return descriptor;
}

std::byte* Segment::map(int descriptor, std::int64_t bytes) {
  void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  require(mapped != MAP_FAILED, "map", descriptor);
  return static_cast<std::byte*>(mapped);
}

Segment::Segment(int descriptor, std::int64_t bytes, int rank)
    : descriptor_(descriptor), bytes_(bytes) {
  const struct flock lock = lock_of(rank);
  require(fcntl(descriptor, F_SETFD, FD_CLOEXEC) == 0 && fcntl(descriptor, F_SETLK, &lock) == 0,
          "lock", descriptor);
  data_ = map(descriptor, bytes);
}

Segment::~Segment() {
  munmap(data_, bytes_);
  close(descriptor_);
}

bool Segment::is_attached(int rank) const {
  struct flock lock = lock_of(rank);
  return fcntl(descriptor_, F_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

}  // namespace ttnn_ccl::shm
