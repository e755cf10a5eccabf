"""The transcript as HTML, for the dashboard and for the export."""
