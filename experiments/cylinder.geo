// Schäfer and Turek's channel: rings of quads round the cylinder, in a box among five blocks.
Point(1) = {0.2, 0.2, 0};
xs[] = {0, 0.09, 0.31, 2.2};
ys[] = {0, 0.09, 0.31, 0.41};
columns[] = {1, 3, 8};
rows[] = {1, 3, 1};
For i In {0:3}
  For j In {0:3}
    Point(100 + 10 * i + j) = {xs[i], ys[j], 0};
  EndFor
EndFor
For i In {0:2}
  For j In {0:3}
    Line(100 + 10 * i + j) = {100 + 10 * i + j, 110 + 10 * i + j};
    Transfinite Curve{100 + 10 * i + j} = columns[i] + 1 Using Progression (i == 2 ? 1.3 : 1);
    Line(200 + 10 * j + i) = {100 + 10 * j + i, 101 + 10 * j + i};
    Transfinite Curve{200 + 10 * j + i} = rows[i] + 1;
  EndFor
EndFor
For i In {0:2}
  For j In {0:2}
    If (i != 1 || j != 1)
      k = 10 * i + j;
      Curve Loop(100 + k) = {100 + k, 210 + k, -(101 + k), -(200 + k)};
      Plane Surface(100 + k) = {100 + k};
    EndIf
  EndFor
EndFor

corners[] = {111, 121, 122, 112};
sides[] = {111, 221, -112, -211};
For k In {0:3}
  Point(10 + k) = {0.2 + 0.05 * Cos((k - 1.5) * Pi / 2), 0.2 + 0.05 * Sin((k - 1.5) * Pi / 2), 0};
  Line(20 + k) = {10 + k, corners[k]};
  Transfinite Curve{20 + k} = 3 Using Progression 1.6;
EndFor
For k In {0:3}
  Circle(10 + k) = {10 + k, 1, 10 + (k + 1) % 4};
  Transfinite Curve{10 + k} = 4;
  Curve Loop(10 + k) = {20 + k, sides[k], -(20 + (k + 1) % 4), -(10 + k)};
  Plane Surface(10 + k) = {10 + k};
EndFor

Transfinite Surface{:};
Recombine Surface{:};
Physical Curve("cylinder") = {10:13};
Physical Curve("inlet") = {200:202};
Physical Curve("outlet") = {230:232};
Physical Surface("fluid") = Surface{:};
Mesh.ElementOrder = 2;
