#pragma once

#include <exception>
#include <string>
#include <utility>
#include <vector>

namespace shale::testing {

// Faulty inputs, each with a part of its message.
using Faults = std::vector<std::pair<std::string, std::string>>;

// The message of the `Exception` that `work` throws, for matching against what a user should be told.
template <class Exception, class Work>
std::string message_of(Work work) {
  try {
    work();
  } catch (const Exception& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

}  // namespace shale::testing
