#pragma once

#include <gtest/gtest.h>

#include <string_view>

#include "core/error.hpp"

namespace ttnn_ccl::test {

/// Whether `call` throws a `Kind` whose message contains `reason`.
template <class Kind = ArgumentError, class Call>
testing::AssertionResult throws(const Call& call, std::string_view reason) {
  try {
    call();
  } catch (const Kind& error) {
    if (std::string_view(error.what()).find(reason) != std::string_view::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "the message is \"" << error.what() << '"';
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace ttnn_ccl::test
