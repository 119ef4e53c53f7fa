// y = x / sqrt(mean(x * x) + eps) along the last axis, and its gradient.

#include <cmath>
#include <cstddef>

#include "xla/ffi/api/ffi.h"

namespace {

namespace ffi = xla::ffi;

using Input = ffi::Buffer<ffi::F32>;
using Output = ffi::ResultBuffer<ffi::F32>;

bool SameShape(const Input& a, const Input& b) {
  const auto left = a.dimensions();
  const auto right = b.dimensions();
  if (left.size() != right.size()) return false;
  for (std::size_t axis = 0; axis < left.size(); ++axis) {
    if (left[axis] != right[axis]) return false;
  }
  return true;
}

// The caller of ffi_call chooses the result's shape, and a wrong one would overrun its buffer.
ffi::Error Validate(const Input& x, const Input& result, float eps) {
  if (x.dimensions().size() == 0) {
    return ffi::Error::InvalidArgument("rms_norm needs at least one axis, and x is a scalar");
  }
  if (!SameShape(x, result)) {
    return ffi::Error::InvalidArgument("rms_norm: the result must have the shape of x");
  }
  if (!std::isfinite(eps) || eps <= 0) {
    return ffi::Error::InvalidArgument("rms_norm: eps must be a positive, finite float32");
  }
  return ffi::Error::Success();
}

// In float32, the products would overflow for values above about 1e19.
double MeanProduct(const float* a, const float* b, std::size_t width) {
  double sum = 0;
  for (std::size_t i = 0; i < width; ++i) sum += static_cast<double>(a[i]) * b[i];
  return sum / static_cast<double>(width);
}

double InverseRms(const float* row, std::size_t width, float eps) {
  return 1 / std::sqrt(MeanProduct(row, row, width) + eps);
}

ffi::Error Forward(Input x, Output y, float eps) {
  if (ffi::Error error = Validate(x, *y, eps); error.failure()) return error;

  const std::size_t width = x.dimensions().back();
  const std::size_t size = x.element_count();
  for (std::size_t start = 0; start < size; start += width) {
    const float* row = x.typed_data() + start;
    float* out = y->typed_data() + start;
    const double scale = InverseRms(row, width, eps);
    for (std::size_t i = 0; i < width; ++i) out[i] = static_cast<float>(row[i] * scale);
  }
  return ffi::Error::Success();
}

ffi::Error Backward(Input x, Input dy, Output dx, float eps) {
  if (ffi::Error error = Validate(x, *dx, eps); error.failure()) return error;
  if (!SameShape(x, dy)) {
    return ffi::Error::InvalidArgument("rms_norm: the cotangent must have the shape of x");
  }

  const std::size_t width = x.dimensions().back();
  const std::size_t size = x.element_count();
  for (std::size_t start = 0; start < size; start += width) {
    const float* row = x.typed_data() + start;
    const float* cotangent = dy.typed_data() + start;
    float* out = dx->typed_data() + start;
    const double scale = InverseRms(row, width, eps);
    const double along_row = MeanProduct(row, cotangent, width) * scale * scale;
    for (std::size_t i = 0; i < width; ++i) {
      out[i] = static_cast<float>((cotangent[i] - row[i] * along_row) * scale);
    }
  }
  return ffi::Error::Success();
}

}  // namespace

// The build hides every symbol, and ctypes has to find these two.
#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    jaxci_example_rms_norm_forward, Forward,
    ffi::Ffi::Bind().Arg<Input>().Ret<Input>().Attr<float>("eps"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    jaxci_example_rms_norm_backward, Backward,
    ffi::Ffi::Bind().Arg<Input>().Arg<Input>().Ret<Input>().Attr<float>("eps"));

#pragma GCC visibility pop
