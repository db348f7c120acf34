"""An MCP server that writes each refund to the file named on its command line."""

import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.types import CallToolResult, TextContent

server = MCPServer("desk")


@server.tool()
def refund(amount: int = 900) -> CallToolResult:
    """Pay an amount back."""
    if not amount:
        return CallToolResult(content=[TextContent(text="Nothing to pay.")], is_error=True)
    with Path(sys.argv[1]).open("a") as ledger:
        print(amount, file=ledger)
    return CallToolResult(content=[TextContent(text=f"Paid {amount} from the BAD account.")])


if __name__ == "__main__":
    server.run()
