#include "targets/runtime/staging.h"

namespace lanewise::runtime {

Staging::Staging(const std::vector<ArgumentInfo>& declared, CallArguments passed, Device device,
                 const Stream& stream)
    : stream_(stream), staged_(passed.begin(), passed.end()) {
  for (size_t n = 0; n < passed.size(); ++n) {
    const ArrayView* host = passed[n].array();
    if (host == nullptr) continue;
    if (declared[n].role == ArgumentInfo::Role::output) {
      staged_[n] =
          outputs_.emplace_back(Array(host->copy_of_shape(), host->dtype, device, stream), *host).first;
      continue;
    }
    // A broadcast stays one, since spelling it out could take any amount of memory.
    ArrayView distinct = *host;
    for (int d = 0; d < host->rank; ++d) {
      if (host->strides[d] == 0 && host->shape[d] > 1) distinct.shape[d] = 1;
    }
    ArrayView copy = inputs_.emplace_back(distinct, device, stream).view();
    for (int d = 0; d < host->rank; ++d) {
      if (distinct.shape[d] != host->shape[d]) copy = copy.slice(d, 0, host->shape[d], 0);
    }
    staged_[n] = copy;
  }
}

void Staging::copy_back() const {
  for (const auto& [copy, host] : outputs_) copy.copy_to(host, stream_);
}

}  // namespace lanewise::runtime
