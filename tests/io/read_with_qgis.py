"""Prints as JSON what QGIS, through MDAL, finds in mesh files. It runs in QGIS's own Python."""

import json
import os
import sys

os.environ["QT_QPA_PLATFORM"] = "offscreen"

from qgis import core


def read(path):
    layer = core.QgsMeshLayer(path, "result", "mdal")
    assert layer.isValid(), f"MDAL cannot open {path}"
    provider, mesh, groups = layer.dataProvider(), core.QgsMesh(), {}
    provider.populateMesh(mesh)
    for group in range(provider.datasetGroupCount()):
        about = provider.datasetGroupMetadata(group)
        frames = [core.QgsMeshDatasetIndex(group, number) for number in range(provider.datasetCount(group))]
        groups[about.name()] = {
            "is_vector": about.isVector(),
            "start": about.referenceTime().toUTC().toString("yyyy-MM-dd HH:mm:ss"),
            "seconds": [3600 * provider.datasetMetadata(frame).time() for frame in frames],
            "values": [provider.datasetValues(frame, 0, mesh.faceCount()).values() for frame in frames],
        }
    return {
        "crs": layer.crs().authid(),
        "proj": layer.crs().toProj(),
        "nodes": [(mesh.vertex(number).x(), mesh.vertex(number).y()) for number in range(mesh.vertexCount())],
        "faces": [mesh.face(number) for number in range(mesh.faceCount())],
        "groups": groups,
    }


application = core.QgsApplication([], False)
application.initQgis()
print(json.dumps([read(path) for path in sys.argv[1:]]))
