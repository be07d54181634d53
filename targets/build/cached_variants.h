#pragma once

#include <functional>

#include "targets/build/cache.h"

namespace lanewise::targets {

/// Schedules a kernel, which may take long. It may give null for a class of calls.
using MakeVariants = std::function<std::unique_ptr<runtime::VariantSource>()>;

/// The variants of `make()`, from the cache where it has them. `make` runs only for those that it lacks, or
/// when the lowered program is asked for.
std::unique_ptr<runtime::VariantSource> cached_variants(const DiskCache& cache, const std::string& key,
                                                        const MakeVariants& make);

}  // namespace lanewise::targets
