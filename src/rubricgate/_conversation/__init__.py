"""One reading of a conversation, shared by every hook, by replay and by `chat_context`."""
