#include "program/cache.hpp"

namespace ttnn_ccl {

std::shared_ptr<const VerifiedProgram> ProgramCache::get(const ProgramKey& key) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = programs_.find(key); found != programs_.end()) return found->second;
  auto program = std::make_shared<const VerifiedProgram>(build_(key));
  if (enabled_) programs_.emplace(key, program);
  return program;
}

void ProgramCache::set_enabled(bool enabled) {
  const std::scoped_lock lock(mutex_);
  enabled_ = enabled;
}

void ProgramCache::clear() {
  const std::scoped_lock lock(mutex_);
  programs_.clear();
}

std::size_t ProgramCache::size() const {
  const std::scoped_lock lock(mutex_);
  return programs_.size();
}

}  // namespace ttnn_ccl
