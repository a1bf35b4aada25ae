"""`python -m sketchcore_service.cli`, for where the `sketchcore` script is not on PATH."""

from sketchcore_service.cli import main

if __name__ == "__main__":
    main()
