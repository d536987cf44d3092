"""The four model APIs that the runtimes speak, as far as a scripted model needs them.

A dialect turns an answer, which is a text or a `Call`, into the events of a streamed response.
"""

import json
from typing import NamedTuple


class Call(NamedTuple):
    tool: str
    arguments: dict | str  # a string is source code, for a tool that takes free text


def anthropic_messages(answer, serial):
    usage = {"input_tokens": 1, "output_tokens": 1}
    if isinstance(answer, Call):
        block = {"type": "tool_use", "id": f"toolu_{serial}", "name": answer.tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(answer.arguments)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": answer}
    opening = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "model": "scripted"}
    reason = "tool_use" if isinstance(answer, Call) else "end_turn"
    return [
        {"type": "message_start", "message": opening | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
        {"type": "message_stop"},
    ]


def openai_responses(answer, serial):
    if isinstance(answer, Call):
        item = {"type": "custom_tool_call", "call_id": f"call_{serial}", "namespace": "functions"}
        item |= {"name": answer.tool, "input": answer.arguments}
    else:
        item = {"type": "message", "id": f"msg_{serial}", "role": "assistant"}
        item["content"] = [{"type": "output_text", "text": answer}]
    response = {"id": f"resp_{serial}"}
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": response | {"usage": usage}},
    ]


def openai_chat(answer, serial):
    if isinstance(answer, Call):
        function = {"name": answer.tool, "arguments": json.dumps(answer.arguments)}
        call = {"index": 0, "id": f"call_{serial}", "type": "function", "function": function}
        delta, reason = {"tool_calls": [call]}, "tool_calls"
    else:
        delta, reason = {"content": answer}, "stop"
    choices = [{"delta": {"role": "assistant"} | delta}, {"delta": {}, "finish_reason": reason}]
    return [{"id": f"chat_{serial}", "choices": [{"index": 0} | choice]} for choice in choices]


def google_content(answer, serial):
    if isinstance(answer, Call):
        part = {"functionCall": {"name": answer.tool, "args": answer.arguments}}
    else:
        part = {"text": answer}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return [{"candidates": [candidate], "usageMetadata": {"totalTokenCount": 2}}]


# By how the path of a request ends.
DIALECTS = {
    "/messages": anthropic_messages,
    "/responses": openai_responses,
    "/completions": openai_chat,
    ":streamGenerateContent": google_content,
    ":generateContent": google_content,
}
