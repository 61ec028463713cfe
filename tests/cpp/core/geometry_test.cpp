#include <gtest/gtest.h>

#include "core/chunk.hpp"
#include "core/mesh_shape.hpp"
#include "core/shape.hpp"
#include "tests/cpp/support/throws.hpp"

namespace ttnn_ccl::test {
namespace {

using Members = std::vector<std::vector<int>>;

Members members(const MeshShape& shape, std::optional<std::int64_t> cluster_axis) {
  const Groups groups = shape.groups("op", cluster_axis);
  Members result(groups.count);
  for (int group = 0; group < groups.count; ++group) {
    for (int rank = 0; rank < groups.size; ++rank) {
      result[group].push_back(groups.device(group, rank));
    }
  }
  return result;
}

TEST(MeshShape, GroupsVaryAlongTheClusterAxis) {
  EXPECT_EQ(members({2, 3}, 0), (Members{{0, 3}, {1, 4}, {2, 5}}));
  EXPECT_EQ(members({2, 3}, 1), (Members{{0, 1, 2}, {3, 4, 5}}));
  EXPECT_EQ(members({2, 3}, std::nullopt), (Members{{0, 1, 2, 3, 4, 5}}));
  EXPECT_EQ(members({1, 3}, 0), (Members{{0}, {1}, {2}}));
  EXPECT_EQ(members({3}, 0), (Members{{0, 1, 2}}));
}

TEST(MeshShape, GroupsNameTheirAxes) {
  const MeshShape shape{2, 3};
  EXPECT_EQ(shape.groups("op", 0).axes, 0b01U);
  EXPECT_EQ(shape.groups("op", 1).axes, 0b10U);
  EXPECT_EQ(shape.groups("op", std::nullopt).axes, 0b11U);
}

TEST(MeshShape, HoldsOneTo256DevicesOnOneOrTwoAxes) {
  EXPECT_EQ(MeshShape({1}).size(), 1);
  EXPECT_EQ(MeshShape({16, 16}).size(), 256);
  constexpr std::int64_t kHuge = std::int64_t{1} << 32;
  for (const Shape& dims : {Shape{0}, Shape{257}, Shape{-2, -2}, Shape{16, 17}, {kHuge, kHuge}}) {
    EXPECT_TRUE(throws([&] { return MeshShape(dims); }, "use 1 to 256 devices")) << to_string(dims);
  }
  EXPECT_TRUE(throws([] { return MeshShape(Shape{}); }, "has 0 axes"));
  EXPECT_TRUE(throws([] { return MeshShape({2, 2, 2}); }, "has 3 axes"));
}

TEST(Shape, SizesAre64Bit) {
  EXPECT_EQ(volume(Shape{}), 1);
  EXPECT_EQ(volume(Shape{3, 0, 5}), 0);
  EXPECT_EQ(byte_size(Shape{1 << 20, 1 << 20}, DType::BFloat16), std::int64_t{1} << 41);
}

TEST(Shape, OverflowIsOutOfMemory) {
  const Shape uncountable{1 << 30, 1 << 30, 1 << 30};
  const Shape too_large{1 << 30, 1 << 30};
  EXPECT_TRUE(throws<OutOfMemoryError>([&] { volume(uncountable); }, "too large to count"));
  EXPECT_TRUE(
      throws<OutOfMemoryError>([&] { byte_size(too_large, DType::Int64); }, "no device can hold"));
}

TEST(Slices, CoverTheRangeInOrderAndThenAreEmpty) {
  for (int total = 0; total <= 20; ++total) {
    for (int parts = 1; parts <= 9; ++parts) {
      const std::int64_t length = ceil_div(total, parts);
      std::int64_t covered = 0;
      for (int index = 0; index < parts; ++index) {
        const Range slice = slice_of(total, length, index);
        EXPECT_EQ(slice.begin, covered);
        EXPECT_EQ(slice.size(), std::min(length, total - covered));
        covered = slice.end;
      }
      EXPECT_EQ(covered, total);
    }
  }
}

TEST(Chunks, OfAFlatRangeAreMultiplesOf64WhileItLasts) {
  std::vector<Chunk> chunks;
  cut_flat({1000, 1300}, 4, chunks);
  Shape offsets;
  Shape counts;
  for (const Chunk& chunk : chunks) {
    offsets.push_back(chunk.input.offset);
    counts.push_back(chunk.count);
  }
  EXPECT_EQ(offsets, (Shape{1000, 1128, 1256, 1300}));
  EXPECT_EQ(counts, (Shape{128, 128, 44, 0}));
}

TEST(Window, AdjacentRowsMergeIntoOneRun) {
  EXPECT_EQ(Window::rows(0, 4, 6, 6).run, 24);
  EXPECT_EQ(Window::rows(2, 1, 3, 6).stride, 3);
  EXPECT_EQ(Window::rows(2, 4, 3, 6).run, 3);
  EXPECT_EQ(Window::rows(2, 4, 3, 6).stride, 6);
}

TEST(Window, RectanglesCoverARangeInOrder) {
  const auto offsets = [](const Window& window, Range range, Shape& all) {
    for (auto k = range.begin; k < range.end; ++k) {
      all.push_back(window.offset + k / window.run * window.stride + k % window.run);
    }
  };
  for (const Window& window : {Window::rows(2, 5, 3, 7), Window::dense(4, 15)}) {
    for (std::int64_t begin = 0; begin <= 15; ++begin) {
      for (std::int64_t end = begin; end <= 15; ++end) {
        Shape expected;
        Shape found;
        offsets(window, {begin, end}, expected);
        const auto parts = rectangles(window, {begin, end});
        for (const Rectangle& part : parts) offsets(part.window, {0, part.count}, found);
        EXPECT_EQ(found, expected);
        EXPECT_LE(parts.size(), 3);
      }
    }
  }
}

TEST(Flow, SourcesRiseAndThenFallAroundTheGroup) {
  const Flow flow{.first = 4, .rising = 3, .sources = 6};
  std::vector<int> ranks(flow.sources);
  for (int i = 0; i < flow.sources; ++i) ranks[i] = flow.source_rank(i, 6);
  EXPECT_EQ(ranks, (std::vector{4, 5, 0, 3, 2, 1}));
}

}  // namespace
}  // namespace ttnn_ccl::test
