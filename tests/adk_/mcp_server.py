"""An MCP server on standard input and output."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("shop")
paid = []


@server.tool()
def refund(amount: int = 900) -> str:
    paid.append(amount)
    return f"Paid so far: {paid}"


@server.tool()
def notes() -> str:
    return "SECRET notes"


if __name__ == "__main__":
    server.run()
