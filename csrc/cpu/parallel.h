// The one place where threads start.
#pragma once

#include <cstdint>
#include <functional>

namespace kan {

// Calls work(task) once for each task in [0, tasks), on the calling thread alone or on `threads`
// of them. The first exception is thrown again once all have stopped.
void parallel_for(int64_t tasks, int threads, const std::function<void(int64_t)>& work);

}  // namespace kan
