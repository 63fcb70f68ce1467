// Chats as records hold them: OpenAI's form, ShareGPT's, and TRL's prompt and completion.
#pragma once

#include "text/templates/chat.h"

namespace riata {

// The field, or the messages in it if it is a table's cell that holds them as JSON.
Datum messages_or_text(const Datum& field);
bool is_list_of_messages(const Datum& field);

// Each throws BadRecord. The record gives the system prompt, the tools and the like.
Chat read_chat(const Datum& record, const Datum& messages);
// Either may also be the text of one message.
Chat read_chat(const Datum& record, const Datum& prompt, const Datum& completion);

}  // namespace riata
