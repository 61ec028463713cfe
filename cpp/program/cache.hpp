#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "program/verifier.hpp"

namespace ttnn_ccl {

/// Verified programs by key. Keys hold no shapes, so a mesh needs few and none is evicted.
class ProgramCache {
 public:
  using Build = Program (*)(const ProgramKey&);

  explicit ProgramCache(Build build) : build_(build) {}

  /// The program for `key`, built and verified on first use.
  std::shared_ptr<const VerifiedProgram> get(const ProgramKey& key);

  /// While disabled, the cache keeps nothing new.
  void set_enabled(bool enabled);
  void clear();
  std::size_t size() const;

 private:
  Build build_;
  mutable std::mutex mutex_;
  std::map<ProgramKey, std::shared_ptr<const VerifiedProgram>> programs_;
  bool enabled_ = true;
};

}  // namespace ttnn_ccl
