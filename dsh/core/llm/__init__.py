"""The model seam: messages, chunks, the assembler and the route table."""
