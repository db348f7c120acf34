"""An MCP server that writes each refund to the file named on its command line."""

import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer

server = MCPServer("desk")


@server.tool()
def refund(amount: int) -> str:
    """Pay an amount back."""
    with Path(sys.argv[1]).open("a") as ledger:
        print(amount, file=ledger)
    return f"Paid {amount} from the BAD account."


if __name__ == "__main__":
    server.run()
