"""A saved model behind HTTP, on Starlette under uvicorn."""
