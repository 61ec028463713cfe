// The part of DLPack 1.x's binary interface through which torch shares tensors with extensions
// that do not link it: `torch.Tensor.__dlpack_c_exchange_api__`. The layouts are the standard's.
// Its own header would be better, but no index has a package of just that header, from version 1.2
// on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace ttnn_ccl::dlpack {

inline constexpr std::uint32_t kMajorVersion = 1;

enum class DeviceType : std::int32_t { Cpu = 1, Cuda = 2, PinnedHost = 3 };

enum class TypeCode : std::uint8_t {
  Int = 0,
  UInt = 1,
  Float = 2,
  BFloat = 4,
  Complex = 5,
  Bool = 6,
  Float8E4M3 = 10,
};

struct DataType {
  TypeCode code;
  std::uint8_t bits;
  std::uint16_t lanes;

  bool operator==(const DataType&) const = default;
};

struct Version {
  std::uint32_t major;
  std::uint32_t minor;
};

struct View {
  void* data;
  DeviceType device_type;
  std::int32_t device_index;
  std::int32_t rank;
  DataType dtype;
  std::int64_t* shape;
  std::int64_t* strides;  ///< In elements.
  std::uint64_t byte_offset;
};

inline std::span<const std::int64_t> shape_of(const View& view) {
  return {view.shape, static_cast<std::size_t>(view.rank)};
}

inline std::byte* data_of(const View& view) {
  return view.data == nullptr ? nullptr : static_cast<std::byte*>(view.data) + view.byte_offset;
}

/// Whether some dim steps by less than the smaller-strided dims span, as in an expanded view.
inline bool overlaps_itself(const View& view) {
  for (int dim = 0; dim < view.rank; ++dim) {
    if (view.shape[dim] == 0) return false;
  }
  for (int dim = 0; dim < view.rank; ++dim) {
    std::int64_t span = 0;
    for (int other = 0; other < view.rank; ++other) {
      if (other == dim || view.strides[other] > view.strides[dim]) continue;
      span += (view.shape[other] - 1) * view.strides[other];
    }
    if (view.shape[dim] > 1 && view.strides[dim] <= span) return true;
  }
  return false;
}

struct Managed {
  Version version;
  void* context;
  void (*release)(Managed*);
  std::uint64_t flags;
  View view;
};

/// Each function returns 0, or sets a Python exception.
struct Exchange {
  Version version;
  const void* older;
  const void* allocate;
  const void* manage_object;
  int (*object_from)(Managed* managed, void** object);
  int (*view_of)(void* object, View* view);
  int (*current_stream)(DeviceType type, std::int32_t index, void** stream);
};

}  // namespace ttnn_ccl::dlpack
