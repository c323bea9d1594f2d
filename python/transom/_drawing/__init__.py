"""HTML and inline SVG. Text and lines take the page's colour, and fills are translucent, so that any theme suits."""
