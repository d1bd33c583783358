#!/usr/bin/env python3
"""Draw the README's chart from the results of `race.py --json FILE`: `chart.py FILE > docs/speed.svg`."""

import json
import sys
from pathlib import Path

LEFT, ROW, UNIT = 130, 20, 150  # pixels: for the names, for each case, and for a speed-up of 1

table = json.loads(Path(sys.argv[1]).read_text())
speedups = sorted(((results["onnxruntime"]["speedup"], name) for name, results in table.items()), reverse=True)
width, height = round(LEFT + UNIT * speedups[0][0] + 60), ROW * (len(speedups) + 2)
print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif"')
print(' font-size="13"><rect width="100%" height="100%" fill="white"/>')
for number, (speedup, name) in enumerate(speedups):
    top, length = ROW * number + 8, round(UNIT * speedup)
    print(f'<text x="{LEFT - 8}" y="{top + 12}" text-anchor="end">{name}</text>')
    print(f'<rect x="{LEFT}" y="{top}" width="{length}" height="{ROW - 5}" fill="#3b78b5"/>')
    print(f'<text x="{LEFT + length + 6}" y="{top + 12}">{speedup:.2f}&#215;</text>')
print(f'<path d="M{LEFT + UNIT} 4V{height - 28}" stroke="black" stroke-dasharray="3"/>')
print(f'<text x="{LEFT + UNIT}" y="{height - 12}" text-anchor="middle">onnxruntime</text></svg>')
