#include "bindings/scope.hpp"

#include <cxxabi.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <optional>
#include <thread>

#include "bindings/bindings.hpp"
#include "bindings/torch.hpp"
#include "runtime/fork.hpp"

namespace ttnn_ccl::bindings {
namespace {

// The GIL guards these two.
int ops_under_way = 0;
ForkMark counted_since;

std::atomic<int> living_callers;
std::atomic<std::thread::id> exiting_thread;

/// A forked child starts over: it has none of the threads and ops that were counted.
void count_this_thread() {
  struct Caller {
    std::optional<ForkMark> counted;
    bool is_counted() const { return counted && !counted->has_forked(); }
    ~Caller() {
      if (is_counted()) --living_callers;
    }
  };
  thread_local Caller caller;
  if (caller.is_counted()) return;
  if (counted_since.has_forked()) {
    counted_since = {};
    living_callers = ops_under_way = 0;
  }
  caller.counted.emplace();
  ++living_callers;
}

template <class Condition>
void let_others_run_while(std::chrono::milliseconds limit, const Condition& holds) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (holds() && std::chrono::steady_clock::now() < deadline) {
    const WithoutGil released;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace

bool has_outlived_interpreter() {
  const std::thread::id exiting = exiting_thread;
  return exiting != std::thread::id{} && exiting != std::this_thread::get_id();
}

Counted::Counted(std::string_view op) {
  if (has_outlived_interpreter()) {
    fail<Error>(op, ": the interpreter is exiting; end this thread before the main one");
  }
  count_this_thread();
  ++ops_under_way;
}

Counted::~Counted() { --ops_under_way; }

OpScope::OpScope(std::string_view op) : counted_(op) {
  if (!torch::is_profiling()) return;
  const py::object record = registered("profiled")(op);
  record.attr("__enter__")();
  end_record_ = record.attr("__exit__");
}

OpScope::~OpScope() {
  if (!end_record_) return;
  PyObject* const result =
      PyObject_CallFunctionObjArgs(end_record_.ptr(), Py_None, Py_None, Py_None, nullptr);
  result != nullptr ? Py_DecRef(result) : PyErr_WriteUnraisable(end_record_.ptr());
}

void let_ops_end() {
  using namespace std::chrono_literals;
  exiting_thread = std::this_thread::get_id();
  count_this_thread();
  let_others_run_while(5s, [] { return ops_under_way > 0; });
  // Between ops a thread is as exposed: torch releases the GIL even to free a result.
  let_others_run_while(500ms, [] { return living_callers > 1; });
}

void WithoutGil::take_gil(PyThreadState* state) {
  try {
    PyEval_RestoreThread(state);
  } catch (const abi::__forced_unwind&) {
    while (true) pause();  // As Python itself does from 3.14 on.
  }
}

}  // namespace ttnn_ccl::bindings
