#include <temper/io/pytorch/pickle.h>

#include <cstring>
#include <stdexcept>

namespace temper::io {
namespace {

using Kind = Pickled::Kind;

constexpr size_t kMostObjects = 5'000'000;

void expect(bool holds, const std::string& otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

}  // namespace

const Pickled& Pickled::at(size_t index) const {
  expect(index < items.size(), "an object lacks one of its parts");
  return *items[index];
}

int64_t Pickled::integer() const {
  expect(kind == Kind::integer, "something else stands where a whole number belongs");
  return number;
}

std::string_view Unpickler::take(uint64_t count) {
  expect(count <= rest_.size(), "it is cut short");
  const auto taken = rest_.substr(0, count);
  rest_.remove_prefix(count);
  return taken;
}

uint64_t Unpickler::take_number(size_t bytes) {
  uint64_t number = 0;
  std::memcpy(&number, take(bytes).data(), std::min(bytes, sizeof number));
  return number;
}

std::string Unpickler::take_line() {
  std::string line(take(rest_.find('\n')));
  take(1);
  return line;
}

void Unpickler::push(Pickled object) {
  expect(objects_.size() < kMostObjects, "it is beyond the limit of 5 million objects");
  stack_.push_back(&objects_.emplace_back(std::move(object)));
}

Pickled*& Unpickler::top() {
  expect(!stack_.empty(), "its stack runs empty");
  return stack_.back();
}

std::vector<const Pickled*> Unpickler::pop(size_t count) {
  expect(count <= stack_.size(), "its stack runs empty");
  std::vector<const Pickled*> popped(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
  stack_.resize(stack_.size() - count);
  return popped;
}

std::vector<const Pickled*> Unpickler::pop_to_mark() {
  expect(!marks_.empty(), "a mark is missing");
  auto popped = pop(stack_.size() - marks_.back());
  marks_.pop_back();
  return popped;
}

bool Unpickler::read_value(char opcode) {
  const auto integer = [&](size_t bytes, bool is_signed) {
    const int unused = is_signed && bytes > 0 && bytes < 8 ? 64 - 8 * static_cast<int>(bytes) : 0;
    push({Kind::integer, static_cast<int64_t>(take_number(bytes) << unused) >> unused});
  };
  const auto text = [&](size_t length_bytes) {
    push({Kind::text, 0, std::string(take(take_number(length_bytes)))});
  };
  // clang-format off
  switch (opcode) {
    case 'N': case '\x89': push({}); break;               // None, False
    case '\x88': push({Kind::other, 1}); break;           // True
    case 'G': take(8); push({}); break;                   // float
    case 'K': integer(1, false); break;
    case 'M': integer(2, false); break;
    case 'J': integer(4, true); break;
    case '\x8a': integer(take_number(1), true); break;
    case '\x8b': integer(take_number(4), true); break;
    case 'U': case 'C': case '\x8c': text(1); break;
    case 'T': case 'B': case 'X': text(4); break;
    case '\x8d': case '\x8e': case '\x96': text(8); break;
    case ')': case ']': case '\x8f': push({Kind::sequence}); break;
    case '}': push({Kind::dictionary}); break;
    default: return false;
  }
  // clang-format on
  return true;
}

bool Unpickler::read_structure(char opcode) {
  const auto build = [&](Kind kind, std::vector<const Pickled*> items) {
    push({kind, 0, {}, std::move(items)});
  };
  const auto append = [&](const std::vector<const Pickled*>& items) {
    top()->items.insert(top()->items.end(), items.begin(), items.end());
  };
  const auto insert = [&](const std::vector<const Pickled*>& pairs) {
    for (size_t i = 0; i + 1 < pairs.size(); i += 2)
      top()->entries.emplace_back(pairs[i], pairs[i + 1]);
  };
  const auto recall = [&](uint64_t key) {
    expect(memo_.contains(key), "it refers to an object that it has not stored");
    stack_.push_back(memo_[key]);
  };
  const auto global = [&](const std::string& module, const std::string& name) {
    constexpr size_t kLongestName = 200;
    push({Kind::global, 0, module.substr(0, kLongestName) + "." + name.substr(0, kLongestName)});
  };
  // clang-format off
  switch (opcode) {
    case '\x80': take(1); break;  // protocol
    case '\x95': take(8); break;  // frame
    case '(': marks_.push_back(stack_.size()); break;
    case '0': pop(1); break;
    case '1': pop_to_mark(); break;
    case 't': case 'l': case '\x91': build(Kind::sequence, pop_to_mark()); break;
    case '\x85': case '\x86': case '\x87': build(Kind::sequence, pop(opcode - '\x84')); break;
    case 'R': case '\x81': build(Kind::call, pop(2)); break;
    case '\x92': build(Kind::call, pop(3)); break;
    case 'Q': build(Kind::persistent, pop(1)); break;
    case 'a': append(pop(1)); break;
    case 'e': case '\x90': append(pop_to_mark()); break;
    case 's': insert(pop(2)); break;
    case 'u': insert(pop_to_mark()); break;
    case 'b': { const auto* state = pop(1)[0]; top()->state = state; break; }
    case 'c': { const auto module = take_line(); global(module, take_line()); break; }
    case '\x93': { const auto names = pop(2); global(names[0]->text, names[1]->text); break; }
    case 'q': memo_[take_number(1)] = top(); break;
    case 'r': memo_[take_number(4)] = top(); break;
    case '\x94': memo_.emplace(memo_.size(), top()); break;
    case 'h': recall(take_number(1)); break;
    case 'j': recall(take_number(4)); break;
    default: return false;
  }
  // clang-format on
  return true;
}

const Pickled& Unpickler::next() {
  memo_.clear();
  for (char opcode = take(1)[0]; opcode != '.'; opcode = take(1)[0]) {
    if (read_value(opcode) || read_structure(opcode)) continue;
    throw std::runtime_error("it has the unknown instruction " +
                             std::to_string(static_cast<uint8_t>(opcode)));
  }
  return *pop(1)[0];
}

}  // namespace temper::io
