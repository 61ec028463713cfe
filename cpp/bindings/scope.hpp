// What surrounds a call from Python: its name in a profile, the GIL, and the interpreter's exit.
//
// Once an interpreter is exiting, a daemon thread that asks for the GIL is ended by unwinding its
// stack, which aborts the process at the first destructor on the way.
#pragma once

#include <pybind11/pybind11.h>

#include <string_view>

namespace ttnn_ccl::bindings {

/// While it lives, an exiting interpreter waits. Needs the GIL at both ends.
class Counted {
 public:
  explicit Counted(std::string_view op);
  ~Counted();
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
};

/// The same for an op, which torch.profiler also sees, as ttnn_ccl::`op`.
class OpScope {
 public:
  explicit OpScope(std::string_view op);
  ~OpScope();
  OpScope(const OpScope&) = delete;
  OpScope& operator=(const OpScope&) = delete;

 private:
  Counted counted_;
  pybind11::object end_record_;
};

/// For atexit. Refuses further ops of other threads, and gives those threads a while to end.
void let_ops_end();

/// Whether another thread has called that.
bool has_outlived_interpreter();

/// Releases the GIL while it lives. If the interpreter has gone by then, the thread never wakes.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  ~WithoutGil() { take_gil(state_); }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  static void take_gil(PyThreadState* state);

  PyThreadState* state_;
};

}  // namespace ttnn_ccl::bindings
