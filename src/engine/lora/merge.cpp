#include <algorithm>
#include <map>

#include <shale/engine/lora/merge.h>
#include <shale/kernels/arithmetic.h>

namespace shale {

ReadTensor with_adapters_merged(const Module& model, Device& device, ReadTensor read) {
  std::map<std::string, Adapter> adapters;
  for (const Projection& projection : model.projections()) {
    if (projection.adapter) adapters.emplace(projection.name + ".weight", *projection.adapter);
  }
  return [adapters, &device, read = std::move(read)](const Source& tensor, int64_t first, std::span<float> values) {
    read(tensor, first, values);
    const auto found = adapters.find(tensor.names.front());
    if (found == adapters.end()) return;
    const Adapter& adapter = found->second;
    const auto rows_of = [&](const Parameter& matrix, int64_t first_row, int64_t rows, float scale) {
      const int64_t columns = matrix.shape().back();
      std::vector<float> part(rows * columns);
      read(matrix.sources().front(), first_row * columns, part);
      for (float& value : part) value *= scale;
      return Tensor::upload(device, part).reshape({rows, columns});
    };
    const int64_t inputs = tensor.shape.back();
    const Tensor sum = Tensor::upload(device, values).reshape({std::ssize(values) / inputs, inputs});
    const Tensor up = rows_of(*adapter.up, first / inputs, sum.rows(), adapter.options.scale);
    const Tensor down = rows_of(*adapter.down, 0, adapter.options.rank, 1);
    kernels::multiply(device, {kernels::as_is(up), kernels::as_is(down), sum, sum});
    std::ranges::copy(sum.download(), values.begin());
  };
}

}  // namespace shale
