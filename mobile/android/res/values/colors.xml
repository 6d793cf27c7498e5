<?xml version="1.0" encoding="utf-8"?>
<!-- The system's colours follow the wallpaper. -->
<resources>
  <bool name="is_light">true</bool>
  <color name="brand">#1f4e8c</color>
  <color name="page">@android:color/system_neutral1_50</color>
  <color name="card">@android:color/system_neutral1_10</color>
  <color name="text">@android:color/system_neutral1_900</color>
  <color name="quiet">@android:color/system_neutral2_700</color>
  <color name="outline">@android:color/system_neutral2_500</color>
  <color name="track">@android:color/system_neutral2_100</color>
  <color name="accent">@android:color/system_accent1_600</color>
  <color name="on_accent">@android:color/system_accent1_0</color>
  <color name="good">@android:color/system_accent1_100</color>
  <color name="on_good">@android:color/system_accent1_900</color>
  <color name="bad">#ffdad6</color>
  <color name="on_bad">#410002</color>
</resources>
