// A product, a *tile* of rows and panels at a time. Three ways of summing fill a tile: with
// multiply-adds of float32, with AVX-512's products of bfloat16 pairs, and with AMX. The dtypes
// alone choose among them.
#pragma once

#include "kernels/cpu/invariant/lanes.hpp"

namespace ttnn_ccl::kernels::cpu {

// NOLINTNEXTLINE(cert-dcl59-cpp,misc-anonymous-namespace-in-header): each set has its own types
namespace {

constexpr int kTilePanels = 4;

/// Decoding reads each weight once, from memory, which must be asked well ahead.
struct Reading {
  int streams;  ///< The panels that are read side by side.
  std::int64_t bytes_ahead;
  int locality;  ///< As for __builtin_prefetch.
};
constexpr Reading kUsualReading{kTilePanels, 2048, 2};
#ifdef TTNN_CCL_ISA_AVX512_BF16
/// Most CPUs with this instruction set are AMD's, whose memory is a fifth faster in one stream than
/// in four. A step gains a tenth more if the weights are marked as not worth keeping in the caches.
constexpr Reading kOneRowReading{1, 4096, 0};
#elif defined(TTNN_CCL_ISA_AVX2)
/// On AMD's cores without AVX-512, a step is a tenth faster with this shorter distance.
constexpr Reading kOneRowReading{kTilePanels, 512, 2};
#else
constexpr Reading kOneRowReading = kUsualReading;
#endif

constexpr Reading reading_for(int rows) { return rows == 1 ? kOneRowReading : kUsualReading; }

/// Without the optimiser, GCC would not see that a member of a Reading is a constant.
template <int kLocality>
TTNN_INLINE void prefetch(const std::byte* line) {
  __builtin_prefetch(line, 0, kLocality);
}

/// Past a panel's end, each stream goes on in the panel that takes its place next.
constexpr std::int64_t offset_ahead(std::int64_t at, std::int64_t panel_bytes, int streams) {
  return at < panel_bytes ? at : at + (streams - 1) * panel_bytes;
}

struct Tile {
  using Sums = float[kTilePanels][kPanelOutputs];  ///< Of one row.

  const std::byte* input;  ///< Its first row.
  std::int64_t pitch;
  std::int64_t lines;  ///< Of each panel.
  const Panel* panels;
  Sums* sums;
};

/// Adds a line's inputs, one or two, with multiply-adds. The input is float32.
template <class Format>
struct Widening {
  static constexpr int kInputs = kIsNarrow<Format> ? 2 : 1;
  static constexpr int kInputBytes = kInputs * sizeof(float);

  TTNN_INLINE Floats weights(const std::byte* from, int input) {
    if constexpr (kInputs == 1) {
      return load_vector<Floats>(from);
    } else {
      const auto pairs = load_vector<Codes>(from);
      if (input == 0) return Format::decode(pairs & 0xFFFFU);
      return Format::decode(pairs >> 16);
    }
  }

  TTNN_INLINE Floats add(Floats sums, const std::byte* row, int input, Floats weights) {
    return multiply_add(everywhere(load_vector<float>(row + input * sizeof(float))), weights, sums);
  }
};

#ifdef __AVX512BF16__
/// Adds both of a line's inputs with one instruction. The input is bfloat16.
struct Pairwise {
  static constexpr int kInputs = 1;
  static constexpr int kInputBytes = 4;

  TTNN_INLINE Floats weights(const std::byte* from, int /*input*/) {
    return load_vector<Floats>(from);
  }

  TTNN_INLINE Floats add(Floats sums, const std::byte* row, int /*input*/, Floats weights) {
    const Codes pairs = Codes{} + load_vector<std::uint32_t>(row);
    return _mm512_dpbf16_ps(sums, bits_as<__m512bh>(pairs), bits_as<__m512bh>(weights));
  }
};
#endif

/// Sums a tile in vector registers, by one of the two above.
template <class Terms>
struct InRegisters {
#ifdef __aarch64__
  static constexpr int kRows = 6;
  static constexpr int kAccumulators = 24;
#else
  static constexpr int kRows = kLanes == 4 ? 3 : 6;
  static constexpr int kAccumulators = kLanes == 16 ? 24 : 12;
#endif

  template <int kUsedRows, int kPanels, bool kPrefetches>
  static void sum_panels(const Tile& tile, int first_panel) {
    constexpr int kVectors = kPanels * kPanelVectors;
    Floats sums[kUsedRows][kVectors]{};
    const std::byte* panels[kPanels];
    for (int i = 0; i < kPanels; ++i) panels[i] = tile.panels[first_panel + i].weights;
    const std::byte* input = tile.input;
    const std::int64_t bytes = tile.lines * kLineBytes;
    for (std::int64_t at = 0; at < bytes; at += kLineBytes, input += Terms::kInputBytes) {
      if constexpr (kPrefetches) {
        constexpr Reading kReading = reading_for(kUsedRows);
        const auto ahead = offset_ahead(at + kReading.bytes_ahead, bytes, kPanels);
        TTNN_UNROLL
        for (const std::byte* panel : panels) prefetch<kReading.locality>(panel + ahead);
      }
      TTNN_UNROLL
      for (int i = 0; i < Terms::kInputs; ++i) {
        Floats weights[kVectors];
        TTNN_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          weights[v] = Terms::weights(
              panels[v / kPanelVectors] + at + v % kPanelVectors * sizeof(Floats), i);
        }
        TTNN_UNROLL
        for (int row = 0; row < kUsedRows; ++row) {
          TTNN_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            sums[row][v] = Terms::add(sums[row][v], input + row * tile.pitch, i, weights[v]);
          }
        }
      }
    }
    TTNN_UNROLL
    for (int row = 0; row < kUsedRows; ++row) {
      TTNN_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        store_floats(&tile.sums[row][first_panel + v / kPanelVectors]
                               [v % kPanelVectors * std::int64_t{kLanes}],
                     sums[row][v]);
      }
    }
  }

  static void sum(const Tile& tile, std::int64_t rows, int panels, bool is_first_use) {
    with_count<kRows>(rows, [&](auto used_rows) {
      constexpr int kFit = kAccumulators / used_rows / kPanelVectors;
      constexpr int kMost = reading_for(used_rows).streams;
      constexpr int kAtOnce = kFit >= kMost ? kMost : kFit >= 2 ? 2 : 1;
      for (int first = 0; first < panels; first += kAtOnce) {
        with_count<kAtOnce>(panels - first, [&](auto count) {
          constexpr bool kIsShort = used_rows < kRows;  // Those are rare enough to always prefetch.
          is_first_use ? sum_panels<used_rows, count, true>(tile, first)
                       : sum_panels<used_rows, count, kIsShort>(tile, first);
        });
      }
    });
  }
};

#ifdef __AMX_BF16__
/// Sums a tile in AMX's registers, which group their terms otherwise than vectors do. So even one
/// row goes this way. Registers 0 to 3 have sums, 4 and 5 the input, and 6 and 7 the weights.
struct InMatrices {
  static constexpr int kRows = kRowStep;
  static constexpr int kHalf = 16;  ///< The rows of a register, and the lines that it takes.

  struct alignas(kLineBytes) Shapes {
    std::uint8_t palette = 1;
    std::uint8_t reserved[15]{};
    std::uint16_t row_bytes[16]{64, 64, 64, 64, 64, 64, 64, 64};
    std::uint8_t rows[16]{16, 16, 16, 16, 16, 16, 16, 16};
  };

  template <bool kHasLowerRows, bool kHasSecondPanel>
  static void sum_panels(const Tile& tile, int first, bool is_first_use) {
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    const std::byte* const left = tile.panels[first].weights;
    const std::byte* const right = tile.panels[first + (kHasSecondPanel ? 1 : 0)].weights;
    const std::int64_t bytes = tile.lines * kLineBytes;
    const std::byte* input = tile.input;
    for (std::int64_t at = 0; at < bytes; at += kHalf * kLineBytes, input += kLineBytes) {
      const std::int64_t ahead = offset_ahead(at + kUsualReading.bytes_ahead, bytes, 2);
      for (int line = 0; is_first_use && line < kHalf; ++line) {
        prefetch<kUsualReading.locality>(left + ahead + line * kLineBytes);
        prefetch<kUsualReading.locality>(right + ahead + line * kLineBytes);
      }
      _tile_loadd(4, input, tile.pitch);
      _tile_loadd(6, left + at, kLineBytes);
      _tile_dpbf16ps(0, 4, 6);
      if constexpr (kHasSecondPanel) {
        _tile_loadd(7, right + at, kLineBytes);
        _tile_dpbf16ps(1, 4, 7);
      }
      if constexpr (kHasLowerRows) {
        _tile_loadd(5, input + kHalf * tile.pitch, tile.pitch);
        _tile_dpbf16ps(2, 5, 6);
        if constexpr (kHasSecondPanel) _tile_dpbf16ps(3, 5, 7);
      }
    }
    constexpr std::int64_t kPitch = sizeof(Tile::Sums);
    _tile_stored(0, tile.sums[0][first], kPitch);
    if constexpr (kHasSecondPanel) _tile_stored(1, tile.sums[0][first + 1], kPitch);
    if constexpr (kHasLowerRows) _tile_stored(2, tile.sums[kHalf][first], kPitch);
    if constexpr (kHasLowerRows && kHasSecondPanel)
      _tile_stored(3, tile.sums[kHalf][first + 1], kPitch);
  }

  static void sum(const Tile& tile, std::int64_t rows, int panels, bool is_first_use) {
    for (int first = 0; first < panels; first += 2) {
      with_count<2>((rows + kHalf - 1) / kHalf, [&](auto halves) {
        with_count<2>(panels - first, [&](auto count) {
          sum_panels<halves == 2, count == 2>(tile, first, is_first_use);
        });
      });
    }
  }
};
#endif

}  // namespace

/// Turns the sums of a tile into outputs.
static void finish_tile(const PanelProduct& product, const Tile& tile, std::int64_t first_row,
                        std::int64_t rows, int panels) {
  const Rows output = product.output;
  const Rows residual = product.residual;
  const Activation activation = product.activation;
  const bool is_gated = product.is_gated;
  for (int index = 0; index < panels; index += is_gated ? 2 : 1) {
    const Panel panel = tile.panels[index];
    for (std::int64_t row = 0; row < rows; ++row) {
      for (int at = 0; at < panel.outputs; at += kLanes) {
        const auto with_bias = [&](int which) TTNN_LAMBDA {
          const Floats sums = load_floats(&tile.sums[row][which][at]);
          return panel.bias == nullptr ? sums : sums + load_floats(tile.panels[which].bias + at);
        };
        Floats values = activated(activation, with_bias(index));
        if (is_gated) values *= with_bias(index + 1);
        if (panel.residual != nullptr) {
          values += load_floats(panel.residual + (first_row + row) * residual.pitch, residual.dtype,
                                at, panel.outputs);
        }
        store_floats(panel.output + (first_row + row) * output.pitch, output.dtype, at,
                     panel.outputs, values);
      }
    }
  }
}

/// A tile's panels stay in the cache while all rows pass.
template <class Summing>
static void multiply_by(const PanelProduct& product) {
  alignas(kLineBytes) Tile::Sums sums[Summing::kRows];
  const std::int64_t lines = product.inputs * size_of(product.weight_dtype) / 4;
  const std::int64_t end = product.first_row + product.rows;
  for (std::int64_t first = 0; first < product.panel_count; first += kTilePanels) {
    const auto panels = static_cast<int>(smaller(kTilePanels, product.panel_count - first));
    for (std::int64_t row = product.first_row; row < end; row += Summing::kRows) {
      const std::int64_t rows = smaller(Summing::kRows, end - row);
      const Tile tile{product.input.data + row * product.input.pitch, product.input.pitch, lines,
                      product.panels + first, sums};
      Summing::sum(tile, rows, panels, row == product.first_row);
      finish_tile(product, tile, row, rows, panels);
    }
  }
}

static DType input_dtype([[maybe_unused]] DType input, [[maybe_unused]] DType weights) {
#ifdef __AVX512BF16__
  if (input == DType::BFloat16 && weights == DType::BFloat16) return DType::BFloat16;
#endif
  return DType::Float32;
}

static void multiply(const PanelProduct& product) {
#ifdef __AMX_BF16__
  if (product.input.dtype == DType::BFloat16) {
    static constexpr InMatrices::Shapes kShapes;
    _tile_loadconfig(&kShapes);
    multiply_by<InMatrices>(product);
    return _tile_release();
  }
#elif defined(__AVX512BF16__)
  if (product.input.dtype == DType::BFloat16) return multiply_by<InRegisters<Pairwise>>(product);
#endif
  with_float_format(product.weight_dtype, [&]<class Format>(Format) {
    multiply_by<InRegisters<Widening<Format>>>(product);
  });
}

}  // namespace ttnn_ccl::kernels::cpu
