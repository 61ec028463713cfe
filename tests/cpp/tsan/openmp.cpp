// The part of libgomp that the library calls, on threads whose start and end ThreadSanitizer sees.
// They order what a parallel region orders and no more, so nothing has to be suppressed. libgomp
// is not linked: a new OpenMP construct fails to link until it is added here.
#include <thread>
#include <vector>

namespace {

thread_local int max_threads = 4;  // On any machine, so that there is something to race.
thread_local int team_size = 1;
thread_local int member = 0;

}  // namespace

extern "C" {

int omp_get_max_threads() noexcept { return max_threads; }
void omp_set_num_threads(int count) noexcept { max_threads = count; }
int omp_get_num_threads() noexcept { return team_size; }
int omp_get_thread_num() noexcept { return member; }

void GOMP_parallel(void (*region)(void*), void* data, unsigned threads, unsigned /*flags*/) {
  const int size = threads == 0 ? max_threads : static_cast<int>(threads);
  std::vector<std::jthread> team;
  for (int i = 0; i < size; ++i) {
    team.emplace_back([=] {
      team_size = size;
      member = i;
      region(data);
    });
  }
}
}
