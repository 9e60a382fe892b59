#pragma once

#include <functional>
#include <string>

namespace temper {

using NoticeHandler = std::function<void(const std::string&)>;

/// Tells the user something in one line, on stderr by default. A repeated text is dropped.
void notice(const std::string& text);

/// Sends later notices to `handler`, forgets which were seen, and returns the previous handler.
NoticeHandler set_notice_handler(NoticeHandler handler);

}  // namespace temper
