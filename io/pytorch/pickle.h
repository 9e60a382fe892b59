#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace temper::io {

/// One object of a pickle, as inert data: a call is written down and never made.
struct Pickled {
  enum class Kind : uint8_t {
    other,
    integer,
    text,
    sequence,
    dictionary,
    global,
    call,
    persistent
  };

  Kind kind = Kind::other;
  int64_t number = 0;
  /// The text of a global is "module.name".
  std::string text = {};
  /// A call's items are what is called and its arguments; a persistent object's item is its id.
  std::vector<const Pickled*> items = {};
  std::vector<std::pair<const Pickled*, const Pickled*>> entries = {};
  const Pickled* state = nullptr;

  /// Each throws a std::runtime_error on another kind of object.
  const Pickled& at(size_t index) const;
  int64_t integer() const;

  bool calls(std::string_view name) const { return kind == Kind::call && at(0).text == name; }
};

/// Reads pickles of protocols 2 to 5 that follow one another. It owns what it returns.
class Unpickler {
 public:
  explicit Unpickler(std::string_view bytes) : rest_(bytes) {}

  /// Throws a std::runtime_error on a damaged pickle.
  const Pickled& next();
  /// Raw bytes after the last pickle.
  std::string_view take(uint64_t count);
  uint64_t take_number(size_t bytes);

  const std::deque<Pickled>& objects() const { return objects_; }

 private:
  bool read_value(char opcode);
  bool read_structure(char opcode);
  std::string take_line();
  void push(Pickled object);
  Pickled*& top();
  std::vector<const Pickled*> pop(size_t count);
  std::vector<const Pickled*> pop_to_mark();

  std::string_view rest_;
  std::deque<Pickled> objects_;
  std::vector<Pickled*> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<uint64_t, Pickled*> memo_;
};

}  // namespace temper::io
