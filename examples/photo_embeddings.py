"""Gives each photo in a folder an embedding, and lists the photos that are like one of them.

python examples/photo_embeddings.py photos/ photos/beach.jpg --similarity 0.5

A second run embeds nothing, whatever its query.
"""

import argparse
import os

import numpy as np
import torch
from transformers import AutoModel

import rowmap
from rowmap import transforms as T

parser = argparse.ArgumentParser()
parser.add_argument("folder")
parser.add_argument("query", help="one of the folder's photos")
parser.add_argument("--similarity", type=float, default=0.5, help="the least cosine to keep")
parser.add_argument("--model", default="facebook/dinov2-small", help="one trained as DINOv2 was")
parser.add_argument("--cache", default="photos.rowmap")
args = parser.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"
model = AutoModel.from_pretrained(args.model).to(device)

# The steps of the model's own image processor.
to_input = [
    *[T.Decode(), T.Resize(256, interpolation="bicubic"), T.CenterCrop(224), T.ZeroToOne()],
    *[T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]), T.ChannelsFirst()],
]


@torch.no_grad()
def embed(batch):
    features = model(torch.from_numpy(batch["data"]).to(device)).pooler_output
    return {"embedding": torch.nn.functional.normalize(features.flatten(1)).cpu()}


photos = rowmap.ingest(args.folder, args.cache, keep="path")
# rowmap sees an edit of `embed` or of the transforms, but not which model it uses: that is the key.
photos = photos.add_columns(embed, key=args.model, batch_size=32, transforms={"data": to_input})

found = photos.subset(photos["path"] == os.path.relpath(args.query, args.folder))
if not len(found):
    parser.error(f"{args.query} is not one of the photos")
query, batches = found[0]["embedding"], photos.select("embedding").loader(4096)
similarity = np.concatenate([batch["embedding"] @ query for batch in batches])
alike = photos.subset(similarity >= args.similarity)  # a view, which has a loader like any dataset
print(f"{len(alike)} of {len(photos)} photos are like {args.query}")
for row, cosine in zip(alike.select("path"), similarity[alike.source_rows], strict=True):
    print(f"{cosine:.2f} {row['path']}")
